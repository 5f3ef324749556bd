"""From a shared folder, from OpenSSH's server and from an S3 server."""

import os
import pwd
import time
from datetime import date
from types import SimpleNamespace
from uuid import uuid4

import pytest
from fsspec.implementations.local import LocalFileSystem

from pipeline.fetching import fetch
from pipeline.store.exchanges.fetches import fetched_deliveries
from pipeline_tests.fetching import servers
from pipeline_tests.fetching.clinic import ADA, BO, HEADER, brought, files_with, ran, refusal, set_up, weights
from pipeline_tests.kit import contents

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]
VISITS = "visit_id,patient_id\nv1,P100001\n"


@pytest.fixture(scope="module")
def ssh():
    with servers.sshd() as server:
        yield server


@pytest.fixture(scope="module")
def s3():
    with servers.s3() as url:
        yield url


@pytest.fixture
def folder(bench):
    (root := bench.root / "shared drive").mkdir()

    def put(name, text):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        os.utime(root / name, (next(times),) * 2)  # SFTP gives whole seconds.

    times = iter(range(10**9, 2 * 10**9))
    return SimpleNamespace(
        root=root,
        origin=root,
        options={},
        put=put,
        remove=lambda name: (root / name).unlink(),
        all=lambda: contents(root),
    )


@pytest.fixture
def sftp(folder, ssh):
    folder.origin = f"{ssh.url}{folder.root}"
    folder.options = {"key_file": ssh.keys / "client", "known_hosts": ssh.keys / "host.known"}
    return folder


@pytest.fixture
def bucket(s3, monkeypatch):
    from s3fs import S3FileSystem

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    given = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": servers.PASSWORD, "EC2_METADATA_DISABLED": "true"}
    given |= {"ENDPOINT_URL": s3, "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in given.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    store, root = S3FileSystem(skip_instance_cache=True, use_listings_cache=False), f"b{uuid4().hex}/drop"
    store.mkdir(root)
    store.call_s3("put_object", Bucket=root.partition("/")[0], Key="drop/")  # As a console makes a folder.
    return SimpleNamespace(
        origin=f"s3://{root}",
        options={},
        put=lambda name, text: store.pipe(f"{root}/{name}", text.encode()),
        remove=lambda name: store.rm_file(f"{root}/{name}"),
        all=lambda: {name: info["ETag"] for name, info in store.find(root, detail=True).items()},
    )


@pytest.fixture(params=["folder", "sftp", "bucket"])
def remote(request):
    return request.getfixturevalue(request.param)


def names_in(folders):
    return [sorted(map(str, contents(folder))) for folder in folders]


def test_a_changed_file_comes_again_and_an_unchanged_one_does_not(bench, remote):
    set_up(bench, remote.origin, **remote.options)
    assert brought(bench) == []
    remote.put("people.csv", HEADER + ADA)
    remote.put("visits.csv", VISITS)
    there = remote.all()
    assert len(ran(bench)) == 1 and weights(bench) == {"P100001": 60}
    assert remote.all() == there and brought(bench) == []
    remote.put("people.csv", HEADER + ADA)
    assert brought(bench) == []
    remote.put("people.csv", HEADER + ADA.replace("60", "61"))
    assert len(ran(bench)) == 1 and weights(bench) == {"P100001": 61}
    assert bench.column("SELECT visit_id FROM own_clean.visits") == ["v1"]
    first, _ = fetched_deliveries(bench.home, "own")
    assert (first / "people.csv").read_text() == HEADER + ADA


def test_each_folder_or_file_is_a_delivery_and_one_being_copied_waits(bench, remote):
    set_up(bench, remote.origin, mode="merge", **remote.options)
    remote.put("2026-03-01/people.csv", HEADER + ADA)
    remote.put("2026-03-02/people.csv", HEADER + BO)
    remote.put("2026-03-02/visits.csv.part", "visit_")
    remote.put("Zqmary Banda #1 [50%].csv", HEADER + BO)
    remote.put(".hidden.csv", "x")
    remote.put("letter.pdf", "x")
    haul = fetch(bench.home, bench.source)
    assert names_in(fetched_deliveries(bench.home, "own")) == [["people.csv"], ["Zqmary Banda #1 [50%].csv"]]
    assert [each.as_of for each in haul.deliveries] == ["2026-03-01", None]
    assert "not read: 1 file" in haul.notes[0] and "Still being written" in haul.notes[1]
    assert files_with(bench, "Zqmary") == []
    remote.remove("2026-03-02/visits.csv.part")
    remote.put("2026-03-02/visits.csv", VISITS)
    assert names_in(brought(bench)) == [["people.csv", "visits.csv"]]


def test_a_file_that_was_just_written_waits(bench, remote):
    set_up(bench, remote.origin, general="settle_seconds = 3600", **remote.options)
    remote.put("people.csv", HEADER + ADA)
    if hasattr(remote, "root"):
        os.utime(remote.root / "people.csv")
    assert brought(bench) == []
    set_up(bench, remote.origin, **remote.options)
    assert len(brought(bench)) == 1


@pytest.mark.parametrize("remote", ["folder", "sftp"], indirect=True)
def test_a_link_that_leads_nowhere_stops_no_other_file(bench, remote):
    set_up(bench, remote.origin, **remote.options)
    remote.put("people.csv", HEADER + ADA)
    (remote.root / "latest").symlink_to("absent")
    assert names_in(brought(bench)) == [["people.csv"]]


def test_s3_needs_no_right_outside_the_prefix_which_may_be_empty(bench, bucket, monkeypatch):
    """HEAD is refused as well, since on MinIO its time is not the listing's."""
    from s3fs import S3FileSystem

    set_up(bench, f"{bucket.origin}/in", mode="merge")
    haul = fetch(bench.home, bench.source)
    assert (haul.error, haul.notes) == (None, ["No file is under that prefix."])
    for name in ("in/march.csv", "in/march.csv2/people.csv", "inside/people.csv"):
        bucket.put(name, HEADER + ADA)
    call = S3FileSystem._call_s3

    async def limited(store, method, *given, **named):
        if method == "head_object" or not named.get("Prefix", named.get("Key", "")).startswith("drop/in/"):
            raise PermissionError
        return await call(store, method, *given, **named)

    monkeypatch.setattr(S3FileSystem, "_call_s3", limited)
    assert sorted(names_in(brought(bench))) == [["march.csv"], ["people.csv"]]
    monkeypatch.setattr(S3FileSystem, "_call_s3", call)
    set_up(bench, "s3://absent/in")
    assert "does not exist" in refusal(bench)


def test_known_hosts_may_have_markers_and_a_revoked_key_is_refused(bench, sftp, ssh):
    key, known = (ssh.keys / "host.pub").read_text(), bench.root / "known"
    known.write_text(f"@cert-authority *.example.org {key}{(ssh.keys / 'host.known').read_text()}")
    sftp.put("people.csv", HEADER + ADA)
    set_up(bench, sftp.origin, **sftp.options | {"known_hosts": known})
    assert len(brought(bench)) == 1
    known.write_text(f"{known.read_text()}@revoked * {key}")
    assert "is not in the file of known hosts" in refusal(bench)


@pytest.mark.parametrize("remote", ["folder", "sftp"], indirect=True)
def test_a_missing_folder_is_a_failure_and_not_an_empty_night(bench, remote):
    set_up(bench, f"{remote.origin}/absent", **remote.options)
    assert "does not exist" in refusal(bench)


def test_a_file_that_grows_under_an_old_date_waits(bench, folder, monkeypatch):
    set_up(bench, folder.origin, general="settle_seconds = 15")
    folder.put("people.csv", HEADER)
    copy = LocalFileSystem.get_file
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda seconds: folder.put("people.csv", HEADER + ADA))
        assert brought(bench) == []
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with monkeypatch.context() as patch:
        patch.setattr(LocalFileSystem, "get_file", lambda *given: [copy(*given), folder.put("visits.csv", VISITS)])
        assert brought(bench) == []
    assert names_in(brought(bench)) == [["people.csv", "visits.csv"]]


def test_a_file_that_changes_back_is_merged_again(bench, folder):
    set_up(bench, folder.origin, mode="merge")
    for kg in (60, 61, 60):
        folder.put("people.csv", HEADER + ADA.replace(",60,", f",{kg},"))
        assert len(ran(bench)) == 1 and weights(bench) == {"P100001": kg}


def test_mode_merge_takes_only_the_changed_table(bench, folder):
    set_up(bench, folder.origin, mode="merge")
    folder.put("people.csv", HEADER + ADA)
    folder.put("visits.csv", VISITS)
    brought(bench)
    folder.put("people.csv", HEADER + ADA)
    folder.put("visits.csv", VISITS + "v2,P100001\n")
    assert names_in(brought(bench)) == [["visits.csv"]]
    assert names_in(brought(bench, everything=True)) == [["people.csv", "visits.csv"]]


def test_the_numbered_parts_of_a_table_come_together(bench, folder):
    set_up(bench, folder.origin, mode="merge")
    folder.put("people-1.csv", HEADER + ADA)
    folder.put("people-2.csv", HEADER)
    folder.put("visits.csv", VISITS)
    ran(bench)
    folder.put("people-2.csv", HEADER + BO)
    assert names_in(brought(bench)) == [["people-1.csv", "people-2.csv"]]
    ran(bench)
    assert weights(bench) == {"P100001": 60, "P100002": 70}


def test_a_snapshot_that_changes_back_is_the_newest(bench, folder):
    set_up(bench, folder.origin)
    for text in (ADA, ADA.replace("60", "61"), ADA):
        folder.put("people.csv", HEADER + text)
        (outcome,) = ran(bench)
    assert weights(bench) == {"P100001": 60} and outcome["as_of"] == date.today().isoformat()


def test_a_folder_of_senders_can_be_called_one_delivery(bench, folder):
    set_up(bench, folder.origin, one_delivery=True)
    folder.put("east/report.csv", HEADER + ADA)
    folder.put("west/report.csv", HEADER + BO)
    assert names_in(brought(bench)) == [["east/report.csv", "west/report.csv"]]


def test_the_home_is_not_fetched_into_itself(bench):
    set_up(bench, bench.root)
    assert "holds the home" in refusal(bench)


def test_an_sftp_path_may_start_from_the_users_own_folder(bench, sftp, ssh):
    sftp.put("people.csv", HEADER + ADA)
    set_up(bench, f"{ssh.url}/~/{os.path.relpath(sftp.root, pwd.getpwuid(os.getuid()).pw_dir)}", **sftp.options)
    assert names_in(brought(bench)) == [["people.csv"]]


@pytest.mark.parametrize(
    "setting, file, says",
    [
        ("known_hosts", "stranger.known", "is not the one in the file of known hosts"),
        ("known_hosts", "empty", "is not in the file of known hosts"),
        ("known_hosts", "absent", "'fetch.known_hosts' names does not exist"),
        ("key_file", "stranger", "refused the user"),
    ],
)
def test_sftp_refuses_a_stranger(bench, sftp, ssh, setting, file, says):
    (ssh.keys / "empty").touch()
    sftp.put("people.csv", HEADER + ADA)
    set_up(bench, sftp.origin, **sftp.options | {setting: ssh.keys / file})
    assert says in refusal(bench)
