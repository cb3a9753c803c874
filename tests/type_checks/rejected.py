"""Both type checkers must reject each line that is marked, and no other. It is never run."""

from npipeline import Channel, ListSink, PipelineBuilder

builder = PipelineBuilder()
numbers = builder.add_source([1, 2])
words = builder.add_sink(ListSink[str]())
builder.connect(numbers, words)  # wrong
builder.connect(words, words)  # wrong
numbers.to(ListSink[str]())  # wrong
numbers.map(lambda number: number.upper())  # wrong
numbers.buffer(overflow="drop")  # wrong
Channel[int](1).send_nowait("one")  # wrong
numbers.for_each(print, executor="fibres")  # wrong
numbers.for_each(print, concurency=2)  # wrong
numbers.to(ListSink[int](), timeout=2)  # wrong
