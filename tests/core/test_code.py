import sys

import pytest

from facil_lt.core.code import PACKAGE, digest_of, module_digest, reached_from

SOURCE = """
class Method:
    label = "A"
    weight = Option(1.0, "Help.", at_least=0)

    def loss(self, x):
        label = "cat"
        if x < 0:
            raise ValueError("negative")
        return f"{x}", 2 * x
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("class Method:", '# A comment.\n\nclass Method:\n    """Described."""', False),
        ("2 * x", "(2*x)  # twice", False),
        ("Help.", "Other help.", False),
        ('"A"', '"B"', False),
        ("negative", "below zero", False),
        ("2 * x", "3 * x", True),
        ("2 * x", "2.0 * x", True),
        ("cat", "dog", True),
        ("x < 0", "x <= 0", True),
        ("Option(1.0", "Option(2.0", True),
        ('f"{x}"', 'f"{x}s"', True),
    ],
)
def test_only_code_that_can_change_a_result_counts(tmp_path, old, new, counts):
    (tmp_path / "a.py").write_text(SOURCE)
    (tmp_path / "b.py").write_text(SOURCE.replace(old, new))
    assert (digest_of([tmp_path / "a.py"]) != digest_of([tmp_path / "b.py"])) == counts


def test_a_methods_code_is_what_it_imports_of_the_layers_that_train():
    files = {path.relative_to(PACKAGE).as_posix() for path in reached_from([PACKAGE / "approaches/lucir.py"])}
    assert {"approaches/shared/losses.py", "networks/resnet.py", "data/transforms.py", "core/seeds.py"} <= files
    assert not [name for name in files if name.startswith(("cli", "report", "papers", "approaches/podnet"))]
    assert module_digest(sys.modules["facil_lt.core.code"]) == digest_of([PACKAGE / "core/code.py"])
