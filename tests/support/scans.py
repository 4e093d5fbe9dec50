import nibabel as nib
import numpy as np
import pydicom

MNI = np.array([[-2.0, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1]])


def as_nifti(dicom_path):
    """The conversion that dcm2niix makes: nii[i, j, k] = dcm[k, 108 - j, i]."""
    pixels = pydicom.dcmread(dicom_path).pixel_array.astype(np.float32)
    return nib.Nifti1Image(pixels.transpose(2, 1, 0)[:, ::-1].copy(), MNI)


def saved(image, path):
    image.to_filename(path)
    return path
