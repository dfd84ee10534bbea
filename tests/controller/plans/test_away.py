"""Plans on SSH hosts, while the controller, a relay or a link is gone."""

from tests.lab.waiting import eventually


def test_a_chain_on_one_host_runs_once_and_in_order_with_no_controller_and_a_relay_that_dies(
    lab, big, planner
):
    def link(number):
        step = f"{planner.until(f'go-{number}')}; {planner.note(number)}; touch {number}"
        report = "\nRUN orca-fleet worker done --summary ok" * 2
        work = {"prompt": f"RUN {step}{report}"} if number == 3 else {"command": step}
        return {"host": "big", "needs": [f"t{number - 1}"] if number > 1 else [], **work}

    plan = planner.write("chain", **{f"t{number}": link(number) for number in range(1, 6)})
    assert "the controller may be off" in lab.cli("dispatch", plan).err
    lab.kill(lab.controller_pid())
    for number in range(1, 6):
        planner.release(f"go-{number}")
        eventually(lambda: len(planner.notes()) >= number, f"task {number}")  # noqa: B023
        if number in (1, 3):
            lab.kill(eventually(lambda: lab.relay_pid(big)))
    assert lab.controller_pid() is None

    assert [(task.state, task.attempts > 0) for task in planner.end("chain").values()] == [
        ("completed", True)
    ] * 5
    assert planner.notes() == list("12345") and planner.files("t5") == [*"12345", "README"]
    assert planner.fleet.host("big").slots_used == 0


def test_a_backlog_is_handed_out_ahead_and_taken_back_for_a_host_that_falls_idle(lab, planner):
    for name in ("slow", "quick"):
        lab.sshd(name)
        lab.add(name, "--slots", "1")
    planner.fleet.add_task("hog", "a", command=planner.until("over"), host="slow")
    handed = planner.dispatch("p", **{f"t{n}": f"{planner.until('go')}; {planner.note(n)}" for n in range(6)})
    assert {task.host for task in handed.values()} == {"slow", "quick"}
    assert not any(task.needs_controller for task in handed.values())
    planner.release("go")
    assert {(task.state, task.host) for task in planner.end("p").values()} == {("completed", "quick")}
    assert sorted(planner.notes()) == list("012345")

    lab.cli("hosts", "drain", "quick")
    assert planner.fleet.add_task("p", "more", command="true").host == "slow"
    lab.cli("hosts", "undrain", "quick")
    assert planner.becomes("more", "completed").host == "quick"


def test_a_task_on_a_silent_host_moves_only_when_abandoned_and_its_late_result_completes_nothing(
    lab, planner
):
    first = lab.host("first")
    work = f"{planner.note('ran')}; basename $(dirname $HOME) > where; "
    work += f"grep -q second where || {planner.until('late')}"
    planner.dispatch(
        "p", work=work, then={"needs": ["work"], "command": f"{planner.note('then')}; cp where copy"}
    )
    eventually(planner.notes, "the first attempt")
    lab.host("second")
    first.link.cut()
    eventually(lambda: "does not answer" in (planner.fleet.task("work").reason or ""), "the reason")
    lab.kill(lab.controller_pid())
    assert (planner.becomes("work", "dispatched").host, planner.notes()) == ("first", ["ran"])

    assert "may still be running on first" in lab.cli("tasks", "abandon", "work").err
    assert {(task.state, task.host) for task in planner.end("p").values()} == {("completed", "second")}
    first.link.restore()
    eventually(lambda: planner.fleet.host("first").contact == "connected", "the link's return")
    planner.release("late")
    assert "orca-fleet pull p.work.1" in planner.message("late").text
    planner.fleet.pull("p.work.1", "p.then")
    assert (lab.git("show", "orca/p.work.1:where"), lab.git("show", "orca/p.then:copy")) == (
        "first",
        "second",
    )
    assert planner.notes() == ["ran", "ran", "then"]
    assert [each.outcome for each in planner.fleet.task("work").dispatches] == ["abandoned", "completed"]


def test_a_dispatch_that_starts_the_controller_waits_for_a_host_that_is_slow_to_log_in(lab, big, planner):
    plan = planner.write("p", only="true")
    lab.kill(lab.controller_pid())
    big.link.black_hole()
    rehearsal = lab.background("dispatch", plan, "--dry-run")
    planner.fleet.jobs()  # returns when listings give up on it
    big.link.restore()
    assert rehearsal.stdout.read().decode().splitlines()[1].split()[:4] == ["1", "only", "command", "big"]
