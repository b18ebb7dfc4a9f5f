import re
from pathlib import Path


def test_the_examples_in_the_python_manual_run(capsys):
    manual = Path(__file__).parents[2] / "docs" / "python.md"
    examples = re.findall(r"```python\n(.*?)```", manual.read_text(), re.DOTALL)
    exec("\n".join(examples), {})
    assert "roi_align" in capsys.readouterr().out
