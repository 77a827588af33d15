import os
import stat

import pytest

from egressguard.core.errors import UsageError
from egressguard.core.files import draft_in, write_whole


def test_a_link_is_replaced_and_not_followed(tmp_path):
    (tmp_path / "target").write_text("kept")
    (tmp_path / "link").symlink_to("target")
    write_whole(tmp_path / "link", b"new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"target": "kept", "link": "new"}


def test_the_first_writer_of_a_key_wins_and_its_folder_is_private(tmp_path):
    key = tmp_path / "state" / "keys" / "key"
    for content in (b"first", b"second"):
        write_whole(key, content, 0o600, replace_existing=False)
    assert [path.read_bytes() for path in key.parent.iterdir()] == [b"first"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (key, key.parent)] == [0o600, 0o700]


def test_a_failure_names_the_file_and_leaves_no_draft(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(UsageError, match="folder can't be written: Is a directory"):
        write_whole(tmp_path / "folder", b"")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_a_draft_that_is_left_goes_and_its_link_is_not_followed(tmp_path):
    (tmp_path / "kept").write_text("mine")
    folder = os.open(tmp_path, os.O_RDONLY)
    with pytest.raises(RuntimeError), draft_in(folder) as draft:
        os.symlink("kept", draft, dir_fd=folder)
        raise RuntimeError
    os.close(folder)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "mine")]
