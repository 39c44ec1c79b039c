"""The cache of programs."""

import asyncio
import os
import stat
import subprocess

import pytest

from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host import jars, programs

SMALL = programs.Bundle("small", ("bzip2==1.0.8",))
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be misled in this way")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "shared" / "cache"
    folder.parent.mkdir(mode=0o755)
    monkeypatch.setenv(programs.CACHE_VARIABLE, str(folder))
    return folder


@pytest.mark.lab
async def test_two_first_uses_install_once_over_an_interrupted_install(cache, capfd):
    debris = programs.cache_folder() / SMALL.folder_name / "bin" / "bzip2"
    debris.parent.mkdir(parents=True)
    debris.write_text("half a download")
    first, second = await asyncio.gather(programs.install(SMALL), programs.install(SMALL))
    assert first == second == debris.parent
    version = await asyncio.to_thread(subprocess.run, [debris, "--help"], capture_output=True)
    assert b"1.0.8" in version.stderr
    printed = capfd.readouterr()
    assert (printed.out, printed.err.count("First use")) == ("", 1)


@pytest.mark.lab
async def test_a_bundles_own_python_builds_a_source_package(cache):
    # Patroni needs this one, which has no wheel.
    bundle = programs.Bundle("built", ("python=3.12", "pip"), pip=("ydiff==1.4.2",))
    assert (await programs.install(bundle) / "ydiff").exists()


@pytest.mark.lab
async def test_a_failed_install_says_why_in_one_line(cache):
    with pytest.raises(
        LabError, match=r"^cannot install small: .*bzip2.*; run this again where .*$"
    ):
        await programs.install(programs.Bundle("small", ("bzip2==0.0.1",)))
    assert not list(cache.glob(f"*/{programs.COMPLETE_MARK}"))


def test_maven_is_given_the_users_proxy_without_its_password():
    environment = {"HTTPS_PROXY": "http://me:secret@proxy.test:3128", "no_proxy": ".corp.test"}
    assert jars.proxy_options(environment)[1:] == [
        "-Dhttps.proxyHost=proxy.test",
        "-Dhttps.proxyPort=3128",
        "-Dhttp.nonProxyHosts=corp.test|*.corp.test",
    ]
    assert jars.proxy_options({}) == jars.proxy_options(environment | {"no_proxy": "*"}) == []


def test_a_new_cache_is_open_to_pods_and_existing_folders_keep_their_mode(cache):
    cache.parent.chmod(0o710)
    umask = os.umask(0o077)
    try:
        assert programs.cache_folder() == cache
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(f.stat().st_mode) for f in (cache, cache.parent)] == [0o755, 0o710]


def test_a_cache_that_others_can_write_is_refused(cache):
    cache.mkdir()
    cache.chmod(0o1777)
    with pytest.raises(LabError, match="can be written by other users"):
        programs.cache_folder()


def test_a_file_is_no_cache(cache):
    cache.touch()
    with pytest.raises(LabError, match="is not a folder"):
        programs.cache_folder()


@as_root
def test_root_refuses_a_cache_under_another_users_folder(cache):
    cache.mkdir()
    os.chown(cache.parent, 12345, 12345)
    with pytest.raises(LabError, match="shared belongs to another user"):
        programs.cache_folder()


@as_root
async def test_root_is_told_when_pods_cannot_reach_the_cache(cache):
    cache.parent.chmod(0o700)
    with pytest.raises(LabError, match=f"cannot enter .* set {programs.CACHE_VARIABLE}"):
        await programs.install(programs.PATRONI)
