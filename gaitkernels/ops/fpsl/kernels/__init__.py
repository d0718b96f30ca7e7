"""FPSL's Triton kernels.

A *slab* is one time tile of one clip. Between layers, activations are planes `[plane, slab, H, W, C]`, so clips of
different lengths lie end to end with no padding, and each plane is a batch of channels-last images.

Each pixel of a slab has an *occupancy* word. Bit i is clear if frame i of the slab's window is zero in every channel.
Pixels whose window is all zero are neither written nor read, and hold arbitrary values. A convolution's *reach* has a
bit for each of the slab's own frames, which is clear where the pixel's 3x3x3 neighbourhood is all zero.

One layer is three launches: `table.prepare` (which pixels to compute, and the `weights` as matrices), `convolve`, then
`finish` (back to frames, pooling, activation and on to the next layer's planes). `planes` takes the first layer's
frames in, unless that layer is a `stem`.
"""
