import nibabel as nib
import numpy as np
import pydicom
from nibabel.affines import apply_affine, from_matvec
from nibabel.processing import resample_from_to
from scipy.spatial.transform import Rotation

MNI = np.array([[-2.0, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1]])


def as_nifti(dicom_path):
    """The conversion that dcm2niix makes: nii[i, j, k] = dcm[k, 108 - j, i]."""
    pixels = pydicom.dcmread(dicom_path).pixel_array.astype(np.float32)
    return nib.Nifti1Image(pixels.transpose(2, 1, 0)[:, ::-1].copy(), MNI)


def saved(image, path):
    image.to_filename(path)
    return path


def write_series(dicom_path, folder):
    """The scan as PET software stores it: a file a slice, each scaled on its own, in no order."""
    source = pydicom.dcmread(dicom_path)
    x, y, z = map(float, source.DetectorInformationSequence[0].ImagePositionPatient)
    folder.mkdir()
    series = pydicom.uid.generate_uid()
    for index, pixels in enumerate(source.pixel_array):
        piece = pydicom.Dataset()
        piece.file_meta = pydicom.dataset.FileMetaDataset()
        piece.SOPClassUID = pydicom.uid.PositronEmissionTomographyImageStorage
        piece.Modality, piece.SeriesInstanceUID = "PT", series
        piece.InstanceNumber, piece.PixelSpacing = 91 - index, [2, 2]
        piece.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        piece.ImagePositionPatient = [x, y, z + 2 * index]
        gain = 2 ** (index % 3)
        piece.RescaleSlope, piece.RescaleIntercept = 1 / gain, 0
        piece.set_pixel_data(pixels * gain, "MONOCHROME2", 16)
        piece.save_as(folder / f"IM{index * 37 % 91}", enforce_file_format=True)
    return folder


def on_a_scanner(image, degrees, shift, shape=(128, 128, 39), millimetres=3.9):
    """`image` turned and shifted, on a coarse grid. Also returns that motion, in RAS+."""
    centre = apply_affine(image.affine, (np.array(image.shape) - 1) / 2)
    turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    motion = from_matvec(turn, shift - turn @ centre)
    axes = millimetres * np.diag([-1, -1, 1])
    affine = from_matvec(axes, -axes @ (np.array(shape) - 1) / 2)
    moved = nib.Nifti1Image(image.get_fdata(), motion @ image.affine)
    return resample_from_to(moved, (shape, affine)), motion
