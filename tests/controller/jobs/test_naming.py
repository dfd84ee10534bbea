import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_controller.jobs.naming import default_name, from_prompt
from orca_proto.names import check_name
from orca_proto.v1.agents_pb2 import AgentIntent
from orca_proto.v1.model_pb2 import Intent
from orca_proto.v1.run_pb2 import FanOut, RunRequest

ID = "0123456789abcdef"


def named(prompt):
    return default_name(RunRequest(intent=Intent(agent=AgentIntent(agent="claude", prompt=prompt))), ID)


@pytest.mark.parametrize(
    ("prompt", "stem"),
    [
        ("Fix the login bug", "fix-login-bug"),
        ("Please, can you add a dark mode to the settings page?", "add-dark-mode"),
        ("\n# Speed up the cache\n\nIt is slow", "speed-cache"),
        ("Make the tests pass", "make-tests-pass"),
        ("Fix the typo at https://x.example/secret", "fix-typo"),
        ("Don't re-run the CI twice", "dont-re-run-ci"),
        ("Refactor internationalisation everywhere", "refactor-everywhere"),
        ("Bitte die Größe der Schaltfläche ändern", "grosse-schaltflache"),
        ("Corrige l'écran de connexion", "corrige-ecran"),
        ("Исправь ошибку входа", "isprav-oshibku"),
        ("Διόρθωσε σφάλμα", "diorthose-sfalma"),
        ("修复login页面的bug", "login-bug"),
        ("修复登录页面", ""),
        ("🎉 42", ""),
    ],
)
def test_a_name_has_the_first_words_of_the_prompt(prompt, stem):
    assert from_prompt(prompt) == stem


@pytest.mark.parametrize(
    ("prompt", "stem"),
    [
        ("Read https://wiki.example/acme-merger?sig=abc and summarise", "read-summarise"),
        ("看https://wiki.example/合并merger", ""),
        ("Open intranet.example.com", "open"),
        ("Mail ann@example.org about /srv/acme/plans", "mail"),
        ("Try sk-ant-abcdef or ghp_abcdef", "try"),
        ("Try AKIAIOSFODNNEXAMPLE, aBcDeFgH or hunter2", "try"),
        ("Try correct-horse-battery-staple", "try"),
        ("Try abcdefghijklmnop", "try"),
        ("Log in with \"open sesame\" or 'swordfish' or `tiger lily", "log"),
        ("swordfish is the password", "password"),
        ("Use swordfish for DB_PASSWORD", "use"),
        ("Deploy with swordfish as the API_KEY", ""),
        ("The key is swordfish", "key"),
        ("Das Passwort ist schwertfisch", "passwort"),
        ("密码是swordfish", ""),
        ("Fix the password reset page", "fix-password"),
        ("Deploy\nswordfish", "deploy"),
    ],
)
def test_no_address_or_secret_gets_into_a_name(prompt, stem):
    assert from_prompt(prompt) == stem


@given(
    st.text() | st.lists(st.sampled_from(["Fix", "é", "-", "a-b", "ß", "'", ".lock", " ", "ь"])).map("".join)
)
def test_any_prompt_gives_a_short_name_that_suits_a_branch_and_a_folder(prompt):
    name = named(prompt)

    assert check_name(name, "job") and len(name) <= 27 and name.endswith("-012345")


def test_without_a_word_to_take_the_name_is_the_agents_or_the_programs():
    group = FanOut(agents=[AgentIntent(agent=each, prompt="Tidy up") for each in ("codex", "claude")])

    assert named("修复") == named("") == "claude-012345"
    assert default_name(RunRequest(intent=Intent(argv=[b"/bin/make", b"test"])), ID) == "make-012345"
    assert default_name(RunRequest(fan_out=group), ID) == "tidy-012345"
