from support import headwater_here


def test_running_it_while_it_is_off_says_how_to_switch_it_on(tmp_path):
    (tmp_path / "headwater.toml").write_text("name = 'x'")
    done = headwater_here("-C", tmp_path, "run", "recipe_comparison")
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert "Add the table [recipe_comparison]" in line
