"""The Triton side of each op, apart from its public function so that Triton loads only if used.

Rules every kernel here keeps: values become float32 right after the load; offsets that grow with
the batch are int64; there are no atomics, so results repeat to the
bit; and there is no autotuning, which would rerun in-place kernels and break a graph capture.
Callers time the convolutions beforehand instead.
"""
