"""The contract with a dispatched agent, against a stand-in that misbehaves on demand."""

import signal

from tests.lab.waiting import eventually

DONE = "RUN orca-fleet worker done --summary"


def test_a_report_counts_once_and_its_summary_reaches_the_dependants(lab, planner):
    planner.dispatch(
        "p",
        first={"prompt": f"RUN touch one\n{DONE} 'made one'\n{DONE} 'again' --failed"},
        second={"needs": ["first"], "prompt": f"RUN orca-fleet worker heartbeat && cp one two\n{DONE} ok"},
        hopeless={"prompt": f"{DONE} 'no such API' --failed", "attempts": 2},
        dies={"prompt": "RUN kill $PPID", "attempts": 1},
    )
    tasks = planner.end("p")
    assert (tasks["first"].state, tasks["first"].summary, tasks["first"].attempts) == (
        "completed",
        "made one",
        1,
    )
    (prompt,) = planner.told("p.second")
    assert (
        prompt.index("worker done") < prompt.index("first: made one") < prompt.index("RUN orca-fleet worker")
    )
    assert planner.files("second") == ["README", "one", "two"]
    assert planner.fleet.job("p.first").verdict == "exited"
    assert tasks["hopeless"].state == "failed" and "The cause:\nno such API" in planner.told("p.hopeless.2")[
        0
    ].replace("\r", "\n")
    assert tasks["dies"].state == "failed" and "without a report" in tasks["dies"].reason
    assert "nobody to report to" in lab.error("worker", "done", "--summary", "x", status=2)["message"]


def test_a_worker_that_asks_is_silent_or_forgets_to_report_is_never_failed_for_it(lab, planner):
    ask = "orca-fleet worker ask 'Which colour?'"
    escalate = "RUN orca-fleet worker escalate 'The key has expired'"
    planner.dispatch(
        "p",
        asks={"prompt": f'{escalate}\nRUN {ask} --timeout 0.1\n{DONE} "$({ask})"'},
        forgets={"prompt": "Do nothing."},
        silent={"prompt": f"RUN {planner.until('spoken')}\n{DONE} late", "warn_after": 1},
        limited={"prompt": "LIMIT"},
    )
    question = planner.message("question")
    assert (question.task, question.text) == ("asks", "Which colour?")
    assert planner.message("escalation").text == "The key has expired"
    assert planner.message("silent").task == "silent"
    idle, limit = planner.message("idle"), planner.message("limit")
    assert len(planner.told("p.forgets")) == 2 and "without a report" in planner.told("p.forgets")[1]
    assert {task.state for task in planner.fleet.tasks()} == {"dispatched"}

    lab.kill(lab.relay_pid())
    planner.release("spoken")
    assert planner.becomes("silent", "completed").summary == "late"
    assert planner.fleet.inbox(types=["question"]) == [question]
    # Read is not answered: the question stays in sight.
    planner.fleet.acknowledge(question.id)
    lab.kill(lab.controller_pid())
    assert planner.fleet.inbox(types=["question"]) == []
    assert f"reply {question.id}`: Which colour?" in lab.cli("inbox").err
    assert f"reply {question.id}`: Which colour?" in planner.fleet.task("asks").reason
    lab.contact("local", "connected")
    lab.cli("reply", str(question.id), "Blue")
    assert "Which colour?" not in lab.cli("inbox").err + (planner.fleet.task("asks").reason or "")
    planner.fleet.reply(idle.id, f"{DONE} 'at last'")
    planner.fleet.reply(limit.id, f"{DONE} reset")
    tasks = planner.end("p")
    assert [(task.summary, task.attempts) for task in tasks.values()] == [
        (summary, 1) for summary in ("Blue", "at last", "late", "reset")
    ]
    assert [message.type for message in planner.fleet.inbox()] == ["escalation"]


def test_a_reply_to_an_agent_that_then_exits_fails_only_if_it_was_never_read(lab, planner):
    ask = "orca-fleet worker ask 'Which colour?'"
    # Neither busy nor at its input box, so that a prompt stays on its way.
    linger = rf"""RUN {ask} --timeout 0.1; printf '\033[2J\033]9999;{{"state": "done"}}\007'"""
    replied = "until ls $ORCA_FLEET_JOB_REPORTS/reply-*; do sleep 0.1; done"
    planner.dispatch(
        "p",
        deaf={"prompt": f"{linger}\nRUN {replied}; kill $PPID", "attempts": 1},
        hears={"prompt": f'{linger}\n{DONE} "$({ask})"; kill $PPID'},
    )
    eventually(lambda: [job.state for job in planner.fleet.jobs()] == ["done"] * 2, planner.fleet.jobs)
    eventually(lambda: len(planner.fleet.inbox(types=["question"])) == 2, "both questions")
    questions = {each.task: str(each.id) for each in planner.fleet.inbox(types=["question"])}

    assert "exited" in lab.error("reply", questions["deaf"], "Blue", status=1)["message"]
    lab.cli("reply", questions["hears"], "Blue")

    assert planner.end("p")["hears"].summary == "Blue"


def test_a_reply_reaches_a_worker_in_another_tool_and_a_second_makes_up_for_a_dropped_one(lab, planner):
    in_a_tool = r"""printf '\033]9999;{"state": "working", "toolName": "make"}\007'"""
    ask = "orca-fleet worker ask 'Which colour?' --timeout 0.1"
    planner.dispatch("p", a={"prompt": f"RUN {ask}; {in_a_tool}; {planner.until('built')}"})
    question, fleet = planner.message("question"), planner.fleet
    eventually(lambda: fleet.job("p.a").tool)

    answer = f"Blue\n{DONE} blue"
    fleet.reply(question.id, answer)
    (queued,) = fleet.prompts("p.a")
    assert queued.text.endswith(answer)
    fleet.cancel_prompt("p.a", queued.id)
    for _ in range(2):
        fleet.reply(question.id, answer)
    assert [each.text for each in fleet.prompts("p.a")] == [queued.text]
    planner.release("built")
    assert planner.end("p")["a"].summary == "blue"


def test_an_idle_agent_takes_task_after_task_and_stays(lab, planner):
    planner.fleet.run(
        agent="fake", name="old", prompt="RUN touch mine", env={"TOLD": str(lab.laptop / "told")}
    )
    planner.fleet.wait("old", timeout=60)
    planner.fleet.add_task("p", "given", command="touch given")
    lab.cli(
        "tasks",
        "add",
        "p",
        "a",
        "--job",
        "old",
        "--needs",
        "given",
        "--prompt",
        f"RUN cp given a\n{DONE} one",
    )
    assert planner.end("p")["a"].summary == "one"
    planner.fleet.wait("old", timeout=60)
    planner.fleet.add_task("p", "b", job="old", prompt=f"RUN {planner.until('go')}; touch b\n{DONE} two")
    eventually(lambda: len(planner.told("old")) == 3, "the second task's prompt")
    assert planner.fleet.task("b").state == "dispatched"
    planner.release("go")
    assert [task.summary for task in planner.end("p").values()] == [None, "one", "two"]
    assert planner.files("p.b") == ["README", "a", "b", "given", "mine"]
    assert planner.fleet.job("old").verdict == "live"


def test_notes_that_the_relay_finds_together_keep_their_order(lab, planner):
    steps = [
        planner.note("begun"),
        planner.until("frozen"),
        *(f"orca-fleet worker escalate {word}" for word in ("one", "two", "three")),
        "orca-fleet worker ask four --timeout 0.1",
        planner.note("written"),
    ]
    planner.dispatch("p", talks={"prompt": "\n".join(f"RUN {step}" for step in steps)})
    eventually(planner.notes)

    lab.kill(relay := lab.relay_pid(), signal.SIGSTOP)
    planner.release("frozen")
    eventually(lambda: "written" in planner.notes())
    lab.kill(relay, signal.SIGCONT)

    def texts():
        return [message.text for message in planner.fleet.inbox(types=["escalation", "question"])]

    eventually(lambda: len(texts()) == 4, texts)
    assert texts() == ["one", "two", "three", "four"]
