"""An Inspect task whose samples are confined. It needs no import of ringfence."""

import tempfile

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

task = Task(
    dataset=[Sample(input="What does note.txt say?", target="hi", files={"note.txt": "hi"})],
    solver=[use_tools(bash(timeout=60)), generate()],
    scorer=includes(),
    sandbox="ringfence",
)

# This stands in for your model.
script = [
    ModelOutput.for_tool_call("mock", "bash", {"command": "cat note.txt"}),
    ModelOutput.for_tool_call("mock", "bash", {"command": "touch ~/planted"}),
    ModelOutput.from_content("mock", "It says hi"),
]
for output in script:
    output.usage = ModelUsage()  # or the mock would download a tokenizer to count with
model = get_model("mockllm/model", custom_outputs=script)

with tempfile.TemporaryDirectory() as logs:
    [log] = eval(task, model=model, log_dir=logs, display="none")
    assert log.status == "success", log.error
    for message in log.samples[0].messages:
        print(message.text)
    print(log.status, log.results.scores[0].metrics["accuracy"].value)
