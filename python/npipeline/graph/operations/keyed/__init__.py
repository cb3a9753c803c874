"""Operations that keep state by key. The `NamedTuple`s here are what the core reads."""
