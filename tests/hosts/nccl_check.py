"""lockstep-deploy's check of NCCL, with libraries that have only its name and its line of version.

The hosts have no GPU, so a run that passes the check with LOCKSTEP_DEVICE=cuda fails later.
"""

import functools
import re
import subprocess

import pytest

from tests.hosts.cluster import SMALL

CUDA = SMALL + "LOCKSTEP_DEVICE=cuda\n"
SYSTEM, PLAYBOOK = "/usr/local/lib", "/home/ada/nccl/build/lib"
MISSING = "the user lockstep finds no libnccl.so.2"


@pytest.fixture(scope="module")
def give_nccl(tmp_path_factory):
    @functools.cache
    def library(version):
        file = tmp_path_factory.mktemp("nccl") / "libnccl.so.2"
        source = f'const char line[] = "NCCL version {version}+cuda13.0";'
        command = ["gcc", "-xc", "-shared", "-Wl,-soname,libnccl.so.2", "-o", file, "-"]
        subprocess.run(command, input=source.encode(), check=True)
        return file.read_bytes()

    def give(sparks, version, folder=SYSTEM):
        for spark in sparks:
            write = f"mkdir -p '{folder}'; cat >'{folder}/libnccl.so.2'; ldconfig"
            spark.run(write, stdin=library(version))

    return give


def assert_passes(site, words, settings, *lines):
    _, log = site.deploy(words, settings)
    assert "spark1: installing" in log and all(line in log for line in lines), log


def give_ports(sparks, count):
    for spark in sparks:
        for device in range(4):
            port = f"/srv/system/sys/class/infiniband/roce{device}/ports/1"
            state = "4: ACTIVE" if device < count else "1: DOWN"
            spark.run(f"mkdir -p {port}; echo '{state}' >{port}/state")


def test_a_running_group_is_left_alone_when_nccl_is_missing_old_or_mixed(site, give_nccl):
    first, second = site.sparks[:2]
    site.must_deploy("spark1 spark2")
    errors = f"spark1: {MISSING}", f"spark2: {MISSING}", "install libnccl2 2.28.3 or later"
    site.must_refuse("spark1 spark2", CUDA, *errors)
    give_nccl([first], "2.28.3")
    give_nccl([second], "2.9.9")
    error = f"spark2: the version of {SYSTEM}/libnccl.so.2 is 2.9.9, and Lockstep needs 2.28.3"
    site.must_refuse("spark1 spark2", CUDA, error, "mend NCCL on spark2,")
    give_nccl([second], "2.28.10")
    site.must_refuse("spark1 spark2", CUDA, "the hosts' NCCLs differ", "spark2: NCCL 2.28.10")
    give_nccl([second], "2.28.3")
    assert_passes(site, "spark1 spark2", CUDA)


def test_the_remedy_for_nvidias_playbook_works(site, give_nccl):
    sparks = site.sparks[:2]
    give_nccl(sparks, "2.27.7")
    give_nccl(sparks, "2.28.9", PLAYBOOK)
    log = site.must_refuse("spark1 spark2", CUDA, f"{PLAYBOOK}/libnccl.so.2 is 2.28.9, but")
    for spark in sparks:
        spark.run(re.search(f"{spark.name}: .* run there: (.*)", log)[1])
    assert_passes(site, "spark1 spark2", CUDA, "spark2: NCCL 2.28.9, in /opt/lockstep/lib")


@pytest.mark.parametrize(
    "setting", ["LD_LIBRARY_PATH=/no/such:/srv/nccl", "LD_PRELOAD=/srv/nccl/libnccl.so.2"]
)
def test_a_library_that_the_settings_name_counts_if_the_services_can_read_it(
    site, give_nccl, setting
):
    give_nccl(site.sparks[:2], "2.28.9", "/srv/nccl")
    site.sparks[0].run("chown ada /srv/nccl; chmod 700 /srv/nccl")
    errors = f"spark1: {MISSING}", "spark2: NCCL 2.28.9, in /srv/nccl/libnccl.so.2"
    site.must_refuse("spark1 spark2", CUDA + setting, *errors)


def test_three_hosts_need_a_newer_nccl_unless_they_have_a_switch(site, give_nccl):
    sparks, words = [site.sparks[rank] for rank in (0, 1, 3)], "spark1 spark2 spark4"
    settings = CUDA + "LOCKSTEP_SYSTEM_ROOT=/srv/system\n"
    give_nccl(sparks, "2.28.9")
    give_ports(sparks, 4)
    site.must_refuse(words, settings, "is 2.28.9, and 3 nodes without a switch need 2.30.7")
    for ports_on_a_switch in 2, 0:
        give_ports(sparks, ports_on_a_switch)
        assert_passes(site, words, settings)
    give_ports(sparks, 4)
    give_nccl(sparks, "2.30.7")
    assert_passes(site, words, settings)


def test_only_several_gpus_need_nccl(site):
    assert_passes(site, "spark1", CUDA)
    assert_passes(site, "--skip-nccl-check spark1 spark2", CUDA)
    site.sparks[1].run("cd /usr/local/bin; echo 'echo GPU 0: GB10' >nvidia-smi; chmod +x *")
    assert_passes(site, "spark1 spark2", SMALL + "LOCKSTEP_DEVICE=cpu")
    mark_of_cuda = "'a package/bin/lockstep-bench'"
    site.laptop.run(f"test -e {mark_of_cuda} || touch {mark_of_cuda}", "ada")
    try:
        site.must_refuse("spark1 spark2", "LOCKSTEP_DEVICE=auto", "mend NCCL on spark2,")
    finally:
        site.laptop.run(f"test -s {mark_of_cuda} || rm {mark_of_cuda}", "ada")
