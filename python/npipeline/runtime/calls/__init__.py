"""How a step's calls are made: where they run, what holds them back, and what follows a failure.

An attempt passes through layers, each an `Executor` around the next and each there only if an
option asks for it: a lookup's cache, the rate and breaker, the timeout, and the call itself. The
layers are coroutines, which on a thread block and never suspend.
"""
