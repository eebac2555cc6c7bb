"""Tiny datasets, written in each published format according to its specification."""

import bz2
import gzip
import io
import json
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy.io import savemat

LABELS = np.array([3, 0, 9, 1, 7, 0, 2, 5, 6, 4])


def create_images(*shape):
    return np.random.RandomState(0).randint(0, 256, (len(LABELS), *shape)).astype(np.uint8)


def encode_image(image, image_format):
    content = io.BytesIO()
    Image.fromarray(image).save(content, image_format)
    return content.getvalue()


def create_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


def create_tar(files, mode="w:gz"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, member in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(member)
            archive.addfile(header, io.BytesIO(member))
    return content.getvalue()


# Each create_DATASET function returns the files by name, and the expected training images.


def create_mnist():
    images, files = create_images(28, 28, 1), {}
    for split in ("train", "t10k"):
        files[f"{split}-images-idx3-ubyte.gz"] = struct.pack(">4I", 2051, 10, 28, 28) + images.data
        files[f"{split}-labels-idx1-ubyte.gz"] = struct.pack(">2I", 2049, 10) + bytes([*LABELS])
    return {name: gzip.compress(content) for name, content in files.items()}, images


def create_usps():
    images = create_images(16, 16, 1)
    text = "".join(
        f"{label:.4f} " + " ".join(f"{value / 127.5 - 1:.4f}" for value in image.flat) + " \n"
        for label, image in zip(LABELS, images, strict=True)
    )
    return dict.fromkeys(["zip.train.gz", "zip.test.gz"], gzip.compress(text.encode())), images


def create_usps_libsvm():
    images = create_images(16, 16, 1)
    text = "".join(
        f"{label + 1} "
        + " ".join(f"{index}:{value / 127.5 - 1:.6f}" for index, value in enumerate(image.flat, 1))
        + "\n"
        for label, image in zip(LABELS, images, strict=True)
    )
    return dict.fromkeys(["usps.bz2", "usps.t.bz2"], bz2.compress(text.encode())), images


def create_svhn(prefix=""):
    images, content = create_images(32, 32, 3), io.BytesIO()
    arrays = {"X": images.transpose(1, 2, 3, 0), "y": np.where(LABELS, LABELS, 10)[:, None]}
    savemat(content, arrays, do_compression=True)
    return {f"{prefix}{split}_32x32.mat": content.getvalue() for split in ("train", "test")}, images


def create_syndigits():
    return create_svhn("synth_")


def create_syndigits_archive():
    files, images = create_syndigits()
    return {"SynthDigits.zip": create_zip(files | {"synth_train_32x32_small.mat": b""})}, images


def create_python2_pickle(images, labels):
    """Pickle {'data': array, 'labels': list} with the opcodes of Python 2's cPickle."""

    def pack_string(value):
        return b"T" + struct.pack("<I", len(value)) + value

    def pack_int(value):
        return b"J" + struct.pack("<i", value)

    dtype = b"cnumpy\ndtype\n(" + pack_string(b"u1") + pack_int(0) + pack_int(1) + b"tR("
    dtype += (
        pack_int(3) + pack_string(b"|") + b"NNN" + pack_int(-1) + pack_int(-1) + pack_int(0) + b"tb"
    )
    array = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(" + pack_int(0) + b"t"
    array += (
        pack_string(b"b")
        + b"tR("
        + pack_int(1)
        + b"("
        + pack_int(len(images))
        + pack_int(3072)
        + b"t"
    )
    array += dtype + b"\x89" + pack_string(images.transpose(0, 3, 1, 2).tobytes()) + b"tb"
    label_list = b"(" + b"".join(map(pack_int, labels)) + b"l"
    return b"\x80\x02(" + pack_string(b"data") + array + pack_string(b"labels") + label_list + b"d."


def create_cifar10():
    images = create_images(32, 32, 3)
    batch_slices = {f"data_batch_{n + 1}": slice(2 * n, 2 * n + 2) for n in range(5)}
    files = {
        f"cifar-10-batches-py/{name}": create_python2_pickle(
            images[batch_slice], LABELS[batch_slice]
        )
        for name, batch_slice in (batch_slices | {"test_batch": slice(None)}).items()
    }
    return {"cifar-10-python.tar.gz": create_tar(files)}, images


def create_stl10():
    large_images, files = create_images(96, 96, 3), {"stl10_binary/unlabeled_X.bin": b"unused"}
    for split in ("train", "test"):
        files[f"stl10_binary/{split}_X.bin"] = b"".join(
            image.tobytes("F") for image in large_images
        )
        files[f"stl10_binary/{split}_y.bin"] = bytes([*LABELS + 1])
    means = large_images.reshape(-1, 32, 3, 32, 3, 3).mean((2, 4)).round()
    return {"stl10_binary.tar.gz": create_tar(files)}, means


def create_synsigns():
    images = create_images(40, 40, 3)
    files = {
        f"synthetic_data/train/{n}.png": encode_image(image, "PNG")
        for n, image in enumerate(images)
    }
    lines = [f"train/{n}.png {label} 0.499\n" for n, label in enumerate(LABELS)]
    files["__MACOSX/synthetic_data/._train_labelling.txt"] = b"\0\5"
    files["synthetic_data/train_labelling.txt"] = "".join(lines)
    return {"synthetic_data.zip": create_zip(files)}, images


def create_mnistm():
    images, files = create_images(32, 32, 3), {}
    for split, step in (("train", 1), ("test", -1)):  # The splits use the same file names.
        for index, image in enumerate(images[::step]):
            files[f"mnist_m/mnist_m_{split}/{index:08}.png"] = encode_image(image, "PNG")
        lines = [f"{index:08}.png {label}\n" for index, label in enumerate(LABELS[::step])]
        files[f"mnist_m/mnist_m_{split}_labels.txt"] = "".join(lines).encode()
    return {"mnist_m.tar.gz": create_tar(files)}, images


def create_gtsrb(
    archive="GTSRB_Final_Training_Images.zip", directory="GTSRB/Final_Training/Images"
):
    images, training, test = create_images(40, 40, 3), {}, {}
    header = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\r\n"
    test_labels_csv = header
    for index, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        padded_image = encode_image(
            np.pad(image.repeat(2, axis=1), [(5, 7), (6, 9), (0, 0)]), "PPM"
        )
        row = f";95;52;6;5;86;45;{label}\r\n"
        training[f"{directory}/{index:05}/00000_00000.ppm"] = padded_image
        training[f"{directory}/{index:05}/GT-{index:05}.csv"] = f"{header}00000_00000.ppm{row}"
        test[f"GTSRB/Final_Test/Images/{index:05}.ppm"] = padded_image
        test_labels_csv += f"{index:05}.ppm{row}"
    test["GTSRB/Final_Test/Images/GT-final_test.test.csv"] = header.replace(";ClassId", "")
    files = {
        archive: create_zip(training),
        "GTSRB_Final_Test_Images.zip": create_zip(test),
        "GTSRB_Final_Test_GT.zip": create_zip({"GT-final_test.csv": test_labels_csv}),
    }
    return files, images


def create_gtsrb_torchvision():
    return create_gtsrb("GTSRB-Training_fixed.zip", "GTSRB/Training")


def create_parquet(rows, label_names=(), row_group_size=4):
    """Write `rows` as the `datasets` library does, with the class names in the metadata."""
    features = {"label": {"names": label_names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), content, row_group_size)
    return content.getvalue()


def create_parquet_splits(name, images, image_column="image", label_column="label", **columns):
    rows = [
        {image_column: {"bytes": encode_image(image, "PNG"), "path": None}, label_column: label}
        | columns
        for image, label in zip(images, LABELS.tolist(), strict=True)
    ]
    return {f"{name}-{split}.parquet": create_parquet(rows) for split in ("train", "test")}


def create_svhn_parquet():
    _, images = create_svhn()
    return create_parquet_splits("svhn", images), images


def create_cifar10_parquet():
    _, images = create_cifar10()
    return create_parquet_splits("cifar10", images, "img"), images


def create_stl10_parquet():
    return create_parquet_splits("stl10", create_images(96, 96, 3)), create_stl10()[1]


def create_gtsrb_parquet():
    images = create_images(40, 40, 3)
    padded_images = np.pad(images.repeat(2, axis=2), [(0, 0), (5, 7), (6, 9), (0, 0)])
    box = {"Roi.X1": 6, "Roi.Y1": 5, "Roi.X2": 86, "Roi.Y2": 45}
    return create_parquet_splits("gtsrb", padded_images, "Path", "ClassId", **box), images


def create_synsigns_sample():
    """The sample's list repeats some lines."""
    images = create_images(40, 40, 3)
    files = {
        f"synsigns_sample/train/{index}.png": encode_image(image, "PNG")
        for index, image in enumerate(images)
    }
    lines = [f"train/{index}.png {label} 0\n" for index, label in enumerate(LABELS)]
    lines.insert(4, lines[1])
    files["synsigns_sample/train_labelling.txt"] = "".join(lines)
    return {"synsigns_sample.zip": create_zip(files)}, images


DATASET_FACTORIES = [
    create_mnist,
    create_usps,
    create_usps_libsvm,
    create_svhn,
    create_syndigits,
    create_syndigits_archive,
    create_cifar10,
    create_stl10,
    create_synsigns,
    create_mnistm,
    create_gtsrb,
    create_gtsrb_torchvision,
    create_svhn_parquet,
    create_cifar10_parquet,
    create_stl10_parquet,
    create_gtsrb_parquet,
    create_synsigns_sample,
]


def create_domainnet(domain, train_classes, test_classes):
    """Return a domain's archive and lists by name, with one image for each entry of a split."""
    classes = sorted({*train_classes, *test_classes})
    images, files = {}, {}
    for split, split_classes in (("train", train_classes), ("test", test_classes)):
        lines = []
        for name in split_classes:
            path = f"{domain}/{name}/{domain}_{len(images):06}.jpg"
            generator = np.random.RandomState(zlib.crc32(path.encode()))
            images[path] = encode_image(generator.randint(0, 256, (20, 20, 3), np.uint8), "JPEG")
            lines.append(f"{path} {classes.index(name)}\n")
        files[f"{domain}_{split}.txt"] = "".join(lines).encode()
    return files | {f"{domain}.zip": create_zip(images)}


def get_dataset_name(factory):
    return factory.__name__.split("_")[1]


def write_files(files, directory, unpacked=False):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if not unpacked or name.endswith((".mat", ".parquet")):
            (directory / name).write_bytes(content)
        elif name.endswith(".zip"):
            zipfile.ZipFile(io.BytesIO(content)).extractall(directory)
        elif name.endswith(".tar.gz"):
            with tarfile.open(fileobj=io.BytesIO(content)) as archive:
                archive.extractall(directory, filter="data")
        else:
            stem, _, suffix = name.rpartition(".")
            (directory / stem).write_bytes({"gz": gzip, "bz2": bz2}[suffix].decompress(content))
