"""DICOM files made for tests."""

import io

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate


def dataset(pixels, photometric=None, bits=None, **tags):
    made = pydicom.Dataset()
    made.SOPClassUID = uid.ComputedRadiographyImageStorage
    made.SOPInstanceUID = uid.generate_uid()
    pixels = np.asarray(pixels)
    photometric = photometric or ("RGB" if pixels.shape[-1] == 3 else "MONOCHROME2")
    made.set_pixel_data(pixels, photometric, bits or pixels.itemsize * 8)
    made.update(tags)
    return made


def saved(made, **options):
    content = io.BytesIO()
    pydicom.dcmwrite(content, made, **{"enforce_file_format": True, **options})
    return content.getvalue()


def dicom(pixels, photometric=None, bits=None, **tags):
    return saved(dataset(pixels, photometric, bits, **tags))


def with_frame(made, frame, syntax):
    made.PixelData = encapsulate([frame])
    made["PixelData"].VR, made["PixelData"].is_undefined_length = "OB", True
    made.file_meta.TransferSyntaxUID = syntax
    return saved(made)


def lut(values, first, bits):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), first, bits])
    item.add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return [item]
