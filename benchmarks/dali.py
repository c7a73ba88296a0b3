"""NVIDIA DALI's CPU pipeline, as a peer of the fast loader. It needs no GPU.

pip install nvidia-dali-cuda120
"""

from nvidia.dali import fn, pipeline_def, types


@pipeline_def(device_id=None, exec_dynamic=False)
def _papers_preprocessing(paths):
    """The fastest of several ways to write it. Its pixels are within a grey level of Pillow's too."""
    files, _ = fn.readers.file(files=paths, shuffle_after_epoch=True)
    images = fn.decoders.image_crop(files, crop=(178, 178), device="cpu")
    images = fn.resize(
        images, size=(224, 224), interp_type=types.INTERP_LINEAR, antialias=False, dtype=types.FLOAT
    )
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    return fn.crop_mirror_normalize(
        images, mean=[255 * m for m in mean], std=[255 * s for s in std], output_layout="CHW"
    )


def dali_batches(paths, batch_size, threads, prefetch):
    """One epoch of whole batches. They stay in DALI's memory, so it is spared its copy to torch."""
    settings = {"num_threads": threads, "prefetch_queue_depth": prefetch}
    pipeline = _papers_preprocessing(list(map(str, paths)), batch_size=batch_size, **settings)
    pipeline.build()
    for _ in range(len(paths) // batch_size):
        yield pipeline.run()
