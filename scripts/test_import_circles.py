"""The check for import circles, on small crates."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).with_name("import_circles.py").resolve()
LIB = "mod a; mod b; pub use a::A; pub use b::*;"
A_USES_B = "use crate::b::B;\npub struct A(B);"


def complaint(files: dict[str, str]) -> str:
    """What the check says against a crate, which is nothing if it passes."""
    with tempfile.TemporaryDirectory() as folder:
        for name, source in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(source, encoding="utf-8")
        command = [sys.executable, str(SCRIPT), "lib.rs"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == (1 if result.stderr else 0), result
    return result.stderr


def with_b(source: str) -> str:
    return complaint({"lib.rs": LIB, "a.rs": A_USES_B, "b.rs": source})


class ImportCircles(unittest.TestCase):
    def test_every_way_to_import_closes_a_circle(self) -> None:
        for source in [
            "use crate::a::A;",
            "use super::a::A as Other;",
            "use crate::A;",
            "use crate::{a::{self as other, A}, b};",
            "use crate::a; fn f(_: a::A) {}",
            "use crate::*; fn f(_: A) {}",
            "use crate::a::AExpand;",
            "fn f() { let _ = vec![crate::A::new()]; }",
            "fn f<'a>(_: &'a u8) { ('\"', crate::a::made_by_a_macro(), '\"'); }",
            "pub use crate::A; fn f(_: A) {}",
            "#[cfg(test)] fn test() {} use crate::A;",
            "macro_rules! m { ($name:ident) => { mod $name { use crate::A; } } }",
        ]:
            with self.subTest(source):
                said = with_b(f"pub struct B;\n\n{source}")
                self.assertIn("a.rs:1: crate::b::B", said)
                self.assertIn("b.rs:3: ", said)

    def test_what_is_no_import_closes_none(self) -> None:
        for source in [
            "// use crate::A;\n/* crate::A */ /// [`crate::A`]",
            'const S: [&str; 2] = ["crate::A \\" crate::A", r#"" crate::A"#];',
            "#[cfg(test)] mod tests { use crate::A; }",
            "#[cfg(test)] #[allow(unused)] use crate::{A};",
            "pub(crate) use crate::A;",
            "use other_crate::a::A;",
            "macro_rules! m { ($name:ident) => { use crate::a::$name; } }",
        ]:
            with self.subTest(source):
                self.assertEqual(with_b(f"pub struct B; {source}\n"), "")

    def test_a_glob_leads_to_the_module_that_defines_the_item(self) -> None:
        files = {"lib.rs": LIB, "a.rs": "use crate::B; pub struct A;"}
        said = complaint(files | {"b.rs": "use crate::A; define! { B }"})
        self.assertIn("a.rs imports b.rs", said)

    def test_a_parent_and_its_child_can_be_a_circle(self) -> None:
        child = {"a.rs": "use super::Shared; pub fn run() {}"}
        parent = "mod a; struct Shared;"
        self.assertEqual(complaint(child | {"lib.rs": parent}), "")
        said = complaint(child | {"lib.rs": parent + "fn main() { a::run() }"})
        self.assertIn("lib.rs:1: a::run", said)

    def test_siblings_count_with_their_descendants(self) -> None:
        said = complaint(
            {
                "lib.rs": "mod a; mod b;",
                "a/mod.rs": "pub mod high; pub mod low;",
                "a/high.rs": "use crate::b::B;",
                "a/low.rs": "pub struct Low;",
                "b.rs": "use crate::a::low::Low; pub struct B;",
            }
        )
        self.assertEqual(said.count("import circle"), 1)
        self.assertIn("crate::b imports crate::a", said)


if __name__ == "__main__":
    unittest.main()
