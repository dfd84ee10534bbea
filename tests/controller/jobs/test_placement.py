def where(lab, *flags, **options):
    return lab.json("run", *flags, "--", "sleep", "1000", **options)["jobs"][0]["host"]


def test_a_job_goes_to_the_host_with_most_free_slots_and_the_labels_and_never_to_local(lab):
    assert [where(lab) for _ in range(5)] == ["local"] * 5
    lab.sshd("a"), lab.sshd("b")
    lab.add("a", "--slots", "1", "--label", "gpu=yes")
    lab.add("b", "--slots", "3")

    assert [where(lab), where(lab, "--label", "gpu=yes"), where(lab), where(lab)] == ["b", "a", "b", "b"]
    assert "free slot" in lab.error("run", "--", "true", status=1)["message"]
    assert where(lab, "--host", "a") == "a"
    lab.cli("hosts", "set", "a", "--label", "gpu=")
    assert "gpu=yes" in lab.error("run", "--label", "gpu=yes", "--", "true", status=2)["message"]


def test_the_flag_beats_the_variable_which_beats_the_repositorys_file(lab, big):
    lab.repository({"orca-fleet.toml": b'\xef\xbb\xbfhost = "local"\r\n[env]\r\nLEVEL = "info"\r\n'})
    variable = {"ORCA_FLEET_HOST": "big"}

    assert [where(lab), where(lab, env=variable), where(lab, "--host", "local", env=variable)] == [
        "local",
        "big",
        "local",
    ]
    assert lab.cli("run", "--wait", "--", "printenv", "LEVEL").out == "info\n"
