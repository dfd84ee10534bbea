"""Plan files, as people write and save them."""

import pytest

from orca_fleet import FleetError
from orca_fleet.client import plan_file

PLAN = """\
name = "shop"
max_parallel = 2
[defaults]
agent = "claude"
yolo = true
env = { A = "1", B = "1" }

[[task]]
id = "test"
needs = ["api"]
command = "make test"
env.B = "2"

[[task]]
id = "api"
prompt = \"""
返金 を追加,
ließ.\"""
"""
TASK = '[[task]]\nid = "a"\n'


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "plan.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return plan_file.read(tmp_path / "plan.toml")

    return read


def test_defaults_apply_where_they_suit_however_the_file_was_saved(read):
    plan = read(PLAN)
    test, api = (task.intent for task in plan.tasks)
    assert (list(test.argv), test.HasField("agent")) == ([b"sh", b"-c", b"make test"], False)
    assert [(each.name, each.value) for each in test.env] == [(b"A", b"1"), (b"B", b"2")]
    assert (api.agent.agent, api.agent.yolo, api.agent.prompt) == ("claude", True, "返金 を追加,\nließ.")
    assert read("\ufeff" + PLAN.replace("\n", "\r\n")) == plan


def test_a_prompt_file_is_found_beside_the_plan(read, tmp_path):
    (tmp_path / "p.md").write_text("\ufeffDo it.")
    assert read(TASK + 'agent = "codex"\nprompt_file = "p.md"').tasks[0].intent.agent.prompt == "Do it."


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (PLAN + 'needs = ["test"]', "a cycle: test needs api needs test"),
        (PLAN + 'needs = ["tset"]', "task api: there is no task 'tset' Did you mean test?"),
        (PLAN + 'chek = "true"', "task api: there is no key 'chek' Did you mean check?"),
        (PLAN + 'attempts = "3"', "task api: Expected `int | null`, got `str` - at `attempts`"),
        (PLAN + 'needs = "test"', "task api: Expected `array`, got `str` - at `needs`"),
        (PLAN + 'command = "true"', "task api: it needs exactly one of prompt, prompt_file and command"),
        (PLAN.replace('"api"\np', '"test"\np'), "two tasks have the id test"),
        (PLAN.replace("yolo", "yollo"), "[defaults]: there is no key 'yollo' Did you mean yolo?"),
        (PLAN.replace("[[task]]", "[[tasks]]"), "there is no key 'tasks' Did you mean task?"),
        (PLAN.replace('"shop"', '"my shop"'), "cannot name a plan: it contains a space"),
        (PLAN + "check = “true”", "is not TOML: Invalid value (at line 19"),
        (PLAN.encode("utf-16"), "is not UTF-8 text"),
        ('[[task]]\ncommand = "true"', "task number 1: it has no id"),
        (TASK + 'prompt = "Go"', "task a: it has a prompt and no agent"),
        (TASK + 'command = "true"\nagent = "codex"', "task a: agent is for an agent"),
        (TASK + 'agent = "codex"\nprompt_file = "gone.md"', "gone.md cannot be read"),
        ("", "a plan has 1 to 20000 tasks, and not 0"),
        ("[[task]]\n" * 20_001, "and not 20001"),
        ("#" * (9 << 20), "is larger than 8 MiB"),
        (
            f'[defaults]\nagent = "a"\nprompt = "{"x" * 900_000}"\n' + TASK * 20,
            "the plan is larger than 8 MiB",
        ),
    ],
    ids=lambda value: value[-30:] if len(value) < 100 else "",
)
def test_a_fault_is_named_with_its_file_and_task(read, content, said):
    with pytest.raises(FleetError) as caught:
        read(content)
    error = caught.value
    assert (
        error.code == "bad_input" and "plan.toml" in error.message and said in f"{error.message} {error.hint}"
    )
