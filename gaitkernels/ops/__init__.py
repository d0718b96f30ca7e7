"""One operator each: checks, dispatch, autograd and kernels."""
