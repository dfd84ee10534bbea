"""Which conversation `handoff` takes, and what its copy is."""

import json
import os
from pathlib import Path

import pytest

from orca_proto.errors import Code, FleetError
from orca_proto.v1.conversations_pb2 import PackRequest
from orca_relay.conversations.packing.copying import pack
from tests.lab.plain_agents import claude_conversation


@pytest.fixture
def packed(tmp_path_factory, tmp_path):
    def packed(folder, seed="a", **more):
        into = tmp_path_factory.mktemp("into")
        request = PackRequest(
            folder=bytes(folder), top=bytes(tmp_path / "work"), seed=seed, into=bytes(into), **more
        )
        answer = pack(request, {"HOME": str(tmp_path)})
        return answer, [(into / each).read_text() for each in answer.names]

    return packed


def test_the_newest_with_a_prompt_is_taken_from_the_nearest_folder_of_the_checkout(tmp_path, packed):
    top = tmp_path / "work"
    begun = [(top / "src", "In src"), (top, "Older"), (top, "Newer"), (tmp_path, "Above")]
    for at, (folder, prompt) in enumerate([*begun, (top, "<command-name>/clear</command-name>")]):
        os.utime(claude_conversation(tmp_path, folder, prompt), (at, at))

    taken = [packed(top / folder)[0].title for folder in ("", "docs", "src", "src/deep")]

    assert taken == ["Newer", "Newer", "In src", "In src"]


def test_the_folder_in_which_it_began_counts_and_a_refusal_names_that(tmp_path, packed):
    top = tmp_path / "work"
    path = claude_conversation(tmp_path, top / "src", "Hello")
    path.write_text(path.read_text() + path.read_text().replace("work/src", "work"))

    with pytest.raises(FleetError, match="no conversation") as raised:
        packed(top)
    assert str(top / "src") in raised.value.hint
    with pytest.raises(FleetError, match="no conversation of codex"):
        packed(top / "src", agent="codex")
    with pytest.raises(FleetError, match="aider cannot be handed off"):
        packed(top / "src", agent="aider")


def test_each_copy_has_an_id_of_its_own_and_the_same_words(tmp_path, packed):
    path = claude_conversation(tmp_path, tmp_path / "work", "WORDS")
    words = f'Its id is "{path.stem}"'
    path.write_text(original := path.read_text().replace('"WORDS"', json.dumps(words)))

    answer, (text,) = packed(tmp_path / "work")

    line = json.loads(text)
    assert (line["sessionId"], line["message"]["content"]) == (answer.conversation, words)
    again, other = (packed(tmp_path / "work", seed)[0].conversation for seed in "ab")
    assert answer.conversation == again and len({again, other, path.stem}) == 3
    assert path.read_text() == original and Path(answer.names[0]).stem == again


def test_one_that_a_process_has_open_is_refused(tmp_path, packed):
    path = claude_conversation(tmp_path, tmp_path / "work", "Hello")
    (sessions := tmp_path / ".claude/sessions").mkdir()
    (sessions / "1.json").write_text(json.dumps({"pid": os.getpid(), "sessionId": path.stem}))

    with pytest.raises(FleetError, match=f"still open in claude, the process {os.getpid()}") as raised:
        packed(tmp_path / "work")
    assert raised.value.code == Code.JOB_RUNNING
