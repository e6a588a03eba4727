"""The daemon's man pages against what it accepts. test_flowctl.py does the same for flowctl's verbs."""

import os
import pathlib
import re
import subprocess

from harness import BUILD

SOURCE = pathlib.Path(__file__).parents[2]


def page(name):
    return (SOURCE / "man" / f"{name}.scd").read_text()


def options_in_help():
    text = subprocess.check_output([BUILD / "flowd", "--help"], text=True)
    return set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", text, re.MULTILINE))


def options_in_page(text):
    """Those that head a paragraph."""
    heads = re.findall(r"^(\*-.*)\n\t", text, re.MULTILINE)
    return set(re.findall(r"\*--([\w-]+)\*", " ".join(heads)))


def test_every_flag_of_flowd():
    assert options_in_page(page("flowd.8")) == options_in_help()


def test_every_key_of_flowd_conf(tmp_path):
    def is_key(flag):
        (tmp_path / "flowd.conf").write_text(flag)
        command = [BUILD / "flowd", "--check-config", "--cluster_spec=a|a:1", f"--config={tmp_path}/flowd.conf"]
        return "only on the command line" not in subprocess.run(command, capture_output=True, text=True).stderr

    keys = set(filter(is_key, options_in_help() - {"help"}))
    assert set(re.findall(r"^- \*([\w-]+)\*$", page("flowd.conf.5"), re.MULTILINE)) == keys
    assert options_in_page(page("flowd.8").split("## Also in flowd.conf")[1]) == keys


def test_the_sample_files_are_valid(tmp_path):
    (tmp_path / "cluster.json").write_text(page("flowd-cluster.json.5").split("```")[1])
    uncommented = re.sub(r"^#(?=\S)", "", (SOURCE / "units/flowd.conf").read_text(), flags=re.MULTILINE)
    for text in uncommented, page("flowd.conf.5").split("```")[1]:
        (tmp_path / "flowd.conf").write_text(text)
        command = [BUILD / "flowd", "--check-config", "--config=flowd.conf", "--cluster-file=cluster.json"]
        done = subprocess.run([*command, "--instance=worker-2"], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (os.EX_OK, "flowd: The configuration is valid\n")
