"""What `import npipeline` gives."""

import inspect
import subprocess
import sys

import npipeline
import npipeline.observe
import npipeline.observe.otel
import npipeline.ray
import npipeline.records
import npipeline.testing
import pytest
from npipeline.connectors import (
    csv,
    excel,
    http,
    json,
    kafka,
    mongo,
    parquet,
    rabbitmq,
    remote,
    sql,
    text,
)

MODULES = [npipeline, csv, excel, json, parquet, text, npipeline.records, npipeline.testing]
MODULES += [
    http,
    kafka,
    mongo,
    rabbitmq,
    remote,
    sql,
    npipeline.observe,
    npipeline.observe.otel,
    npipeline.ray,
]


def doc_of(member):
    """A slot's is in its class's `__slots__`."""
    return inspect.getdoc(member) if inspect.ismemberdescriptor(member) else member.__doc__


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_public_member_has_a_docstring(module):
    missing = []
    for name in module.__all__:
        public = getattr(module, name)
        members = [
            (f"{name}.{attribute}", member)
            for base in getattr(public, "__mro__", ())
            if base.__module__.startswith("npipeline")
            for attribute, member in vars(base).items()
            if not attribute.startswith("_")
            and (callable(member) or inspect.isdatadescriptor(member))
        ]
        missing += [path for path, member in [(name, public), *members] if not doc_of(member)]
    assert missing == []


def test_a_plain_pipeline_imports_only_what_it_needs():
    program = """
import sys, npipeline
builder = npipeline.PipelineBuilder()
class Same(npipeline.TransformNode):
    def transform(self, item, context):
        return item
builder.add_source([1]).via(Same).batch(2).buffer().discard()
npipeline.PipelineRunner().run(builder)
slow = {"anyio", "asyncio", "click", "logging", "npipeline.runtime.observing", "rich"}
slow |= {"npipeline.graph.operations.keyed", "npipeline.runtime.task_stage"}
print(sorted(slow & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
