import re
from pathlib import Path


def run_examples(page):
    manual = Path(__file__).parents[2] / "docs" / page
    examples = re.findall(r"```python\n(.*?)```", manual.read_text(), re.DOTALL)
    names = {"__name__": "manual"}
    exec("\n".join(examples), names)
    return names


def test_the_examples_in_the_python_manual_run(capsys):
    run_examples("python.md")
    assert "roi_align" in capsys.readouterr().out


def test_the_examples_in_the_pytorch_manual_run():
    assert "detfuse.fused" in str(run_examples("torch.md")["program"])


def test_the_examples_in_the_manual_of_gradients_run():
    assert run_examples("gradients.md")["loss"] < 0.4
