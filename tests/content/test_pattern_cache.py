from egressguard.content.secrets.patterns import PatternSet
from egressguard.content.secrets.scanner import Scanner


def ends(patterns):
    seen = []
    patterns.scan(b"a needle", lambda _index, _start, end, *_: seen.append(end), None)
    return seen


def test_a_cached_set_matches_alike_and_a_damaged_one_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(PatternSet, "cache", tmp_path)
    assert ends(PatternSet([b"needle"], built_in=True)) == [8]
    [file] = tmp_path.iterdir()
    whole = file.read_bytes()
    for content in (whole, whole[:100], b""):
        file.write_bytes(content)
        assert ends(PatternSet([b"needle"], built_in=True)) == [8]
        assert len(file.read_bytes()) == len(whole)


def test_a_protected_value_is_never_cached(tmp_path, monkeypatch):
    Scanner(b"key").scan(b"compiles the built-in sets")
    monkeypatch.setattr(PatternSet, "cache", tmp_path)
    assert Scanner(b"key", protected={"NAME": b"correct horse 9"}).scan(b"correct horse 9")
    assert not list(tmp_path.iterdir())
