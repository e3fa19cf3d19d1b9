"""Two OpenCL queues, of which only one holds up the frames.

    longpole run -- python examples/opencl_filter.py

Each frame waits for `denoise`, and then for the host. `thumbnail` runs beside both. Needs pyopencl.
"""

import time

import numpy as np
import pyopencl as cl

import longpole

SOURCE = """
float smooth(float value, int rounds) {
    for (int i = 0; i < rounds; i++) value = value * 0.999f + 0.001f;
    return value;
}
kernel void denoise(global float *image) { image[0] = smooth(image[0], 30000000); }
kernel void thumbnail(global float *image) { image[0] = smooth(image[0], 8000000); }
"""


def upload(frame):
    time.sleep(0.005)


def main():
    context = cl.create_some_context(interactive=False)
    frames, previews = cl.CommandQueue(context), cl.CommandQueue(context)
    program = cl.Program(context, SOURCE).build()
    denoise, thumbnail = program.denoise, program.thumbnail
    pixels = np.zeros(1 << 16, np.float32)
    image, preview = (cl.Buffer(context, cl.mem_flags.READ_WRITE, pixels.nbytes) for _ in range(2))
    for _ in range(25):
        with longpole.region("frame"):
            written = cl.enqueue_copy(frames, image, pixels, is_blocking=False)
            thumbnail(previews, (1,), None, preview, wait_for=[written])
            denoise(frames, (1,), None, image)
            cl.enqueue_copy(frames, pixels, image)
            upload(pixels)
    previews.finish()
    print(f"first pixel {pixels[0]:.4f}")


if __name__ == "__main__":
    main()
