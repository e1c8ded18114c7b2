"""`jit`: a function with no batch.

`api` marks what the function computes, and `loops` gives its `while_loop`s a gradient. JAX then transforms it as it
would any other. When a marked jaxpr is lowered, `partition` cuts it into `parts` for the engine and the rest.
"""
