"""Runs import_circles.py on made-up crates, to show that it finds circles and nothing else."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).with_name("import_circles.py")


def run_on(files: dict[str, str]) -> subprocess.CompletedProcess[str]:
    """Checks a workspace whose one member has these files."""
    with tempfile.TemporaryDirectory() as workspace:
        Path(workspace, "Cargo.toml").write_text('[workspace]\nmembers = ["app"]\n')
        for name, text in {"Cargo.toml": "", **files}.items():
            file = Path(workspace, "app", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        return subprocess.run([sys.executable, SCRIPT, workspace], capture_output=True, text=True, check=False)


class ImportCircles(unittest.TestCase):
    def assert_circles(self, files: dict[str, str], expected: list[str]) -> None:
        result = run_on(files)
        headings = [line for line in result.stdout.splitlines() if not line.startswith(" ")]
        self.assertEqual([heading.split(": ")[1] for heading in headings], expected, result.stderr)
        self.assertEqual(result.returncode, 1 if expected else 0, result.stderr)

    def test_two_files_are_shown_with_their_lines(self) -> None:
        files = {
            "src/lib.rs": "mod a; mod b;",
            "src/a.rs": "use crate::{b::{self, B as Other}}; pub struct A;",
            "src/b.rs": "/* one\ntwo */ pub struct B;\npub fn make() { super::a::A::new(); }",
        }
        result = run_on(files)
        expected = [
            "app/src/lib.rs: a -> b -> a",
            "    app/src/a.rs:1 uses crate::b::B",
            "    app/src/b.rs:3 uses super::a::A::new",
        ]
        self.assertEqual(result.stdout.splitlines(), expected)
        self.assertEqual(result.returncode, 1)

    def test_a_parent_and_its_child(self) -> None:
        for child in ["use super::Shared;", "use super::*;", "use crate as root; type Own = root::Shared;"]:
            files = {
                "src/main.rs": "mod child; struct Shared; fn main() { child::run() }",
                "src/child.rs": child + " pub fn run(_: Shared) {}",
            }
            self.assert_circles(files, ["crate -> child -> crate"])

    def test_two_folders_though_no_two_files(self) -> None:
        files = {
            "src/lib.rs": "mod a; mod b;",
            "src/a/mod.rs": "pub mod one; pub mod two;",
            "src/a/one.rs": "use crate::b::one::B;",
            "src/a/two.rs": "pub struct A;",
            "src/b.rs": "pub mod one; pub mod two;",
            "src/b/one.rs": "pub struct B;",
            "src/b/two.rs": "use crate::a::two::A;",
        }
        self.assert_circles(files, ["a -> b -> a"])

    def test_through_a_reexport(self) -> None:
        files = {
            "src/lib.rs": "mod a; mod b; pub use a::a; pub use b::*;",
            "src/a.rs": "use crate::B; pub const fn a() {}",
            "src/b.rs": "use crate::a; pub struct B(u8); fn call() { a() }",
        }
        self.assert_circles(files, ["a -> b -> a"])

    def test_a_reexport_that_its_module_also_uses(self) -> None:
        files = {
            "src/lib.rs": "mod a; pub use a::A; pub struct Whole(pub A);",
            "src/a.rs": "pub struct A(pub(crate) Box<crate::Whole>);",
        }
        self.assert_circles(files, ["crate -> a -> crate"])

    def test_three_modules_of_an_integration_test_with_a_path_in_a_serde_attribute(self) -> None:
        files = {
            "tests/suite/main.rs": 'mod a; mod b; #[path = "../support/mod.rs"] mod c;',
            "tests/suite/a.rs": 'pub struct A { #[serde(default = "crate::b::zero")] count: u8 }',
            "tests/suite/b.rs": "#[cfg(test)] use std::{fs, io}; use crate::c; pub fn zero() { 0..c::MOST }",
            "tests/support/mod.rs": "pub const MOST: u8 = 1; #[test] fn works() { crate::a::A::new(); }",
        }
        self.assert_circles(files, ["a -> b -> c -> a"])

    def test_a_clean_tree(self) -> None:
        files = {
            "src/lib.rs": "mod a; mod b; mod c; pub use a::A; pub use b::B; pub use c::C; pub struct Shared;",
            "src/a.rs": "use crate::{B, Shared}; pub struct A;",
            "src/b.rs": """
                //! Unlike [`crate::a::A`].
                /* crate::a::A /* nested */ crate::a::A */
                use other::a::A;
                pub struct B<'a>(&'a crate::Shared);
                pub(in crate::b) fn texts() { ('"', "crate::a::A \\" crate::a::A", r#"" crate::a::A"#); }
                #[cfg(test)]
                impl<T, U> From<(T, U)> for crate::a::A {}
                #[cfg(test)]
                mod tests { use crate::a::A; }
                #[cfg(test)]
                mod more_tests;
            """,
            "src/c/mod.rs": "mod inner; mod other; pub use inner::C; pub use other::Other; fn make() -> C {}",
            "src/c/inner.rs": "use super::Other; pub struct C;",
            "src/c/other.rs": "pub struct Other;",
        }
        self.assert_circles(files, [])


if __name__ == "__main__":
    unittest.main()
