"""One small scan, and other libraries' ways of saving it."""

import nibabel
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.spatial.transform import Rotation

SHAPE = (14, 12, 6)  # columns, rows, slices
VALUES = np.random.default_rng(0).integers(0, 250, SHAPE).astype(np.int16)
LABELS = np.zeros(SHAPE, np.uint8)
LABELS[2:6, 3:5, 1:3], LABELS[9:12, 7:11, 4] = 1, 2
LPS = np.diag([-1.0, -1, 1, 1])


def affine(steps=(-0.8, -0.9, 3.0), degrees=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * steps
    matrix[:3, 3] = (31.5, -20.25, 100)
    return matrix


AXIAL = affine()
OBLIQUE = affine(degrees=(12, -7, 20))
POSES = {
    "axial": AXIAL,
    "oblique": OBLIQUE,
    "flipped": affine((0.8, -0.9, 3.0)),
    "oblique sagittal": affine((0.8, 0.9, -3.0), (80, 5, 95)),
}


def nifti(path, data=VALUES, matrix=AXIAL, kind=nibabel.Nifti1Image):
    path.parent.mkdir(parents=True, exist_ok=True)
    kind(data, matrix).to_filename(path)
    return path


def reordered(data, matrix, order=((2, -1), (0, 1), (1, -1))):
    image = nibabel.Nifti1Image(data, matrix).as_reoriented(np.array(order))
    return np.asarray(image.dataobj), image.affine


def itk(path, data=VALUES, matrix=AXIAL):
    matrix = LPS @ matrix
    spacing = np.linalg.norm(matrix[:3, :3], axis=0)
    image = sitk.GetImageFromArray(data.T)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((matrix[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(matrix[:3, 3].tolist())
    sitk.WriteImage(image, str(path))
    return path


def itk_affine(image):
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    matrix[:3, 3] = image.GetOrigin()
    return LPS @ matrix


def dicom_slices(data=VALUES, matrix=AXIAL, **tags):
    matrix = LPS @ matrix
    spacing = np.linalg.norm(matrix[:3, :2], axis=0)
    common = {
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "PatientName": "Secret^Name",
        "PatientID": "secret-id",
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(),
        "ImageOrientationPatient": (matrix[:3, :2] / spacing).T.ravel().round(7).tolist(),
        "PixelSpacing": spacing[::-1].round(7).tolist(),
        "SliceThickness": 5,  # not the step between slices
    }
    slices = []
    for index in range(data.shape[2]):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.set_pixel_data(np.ascontiguousarray(data[:, :, index].T), "MONOCHROME2", 8 * data.itemsize)
        dataset.ImagePositionPatient = (matrix @ [0, 0, index, 1])[:3].round(5).tolist()
        dataset.InstanceNumber = index + 1
        dataset.update(common | tags)
        slices.append(dataset)
    return slices


def dicom(folder, slices, prefix="IM"):
    """Saved with no extension, under names that say nothing of the order."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, dataset in zip(np.random.default_rng(1).permutation(len(slices)) * 3, slices, strict=True):
        pydicom.dcmwrite(folder / f"{prefix}{number}", dataset, enforce_file_format=True)
    return folder


def assert_in_place(data, matrix, expected=VALUES, expected_matrix=AXIAL):
    """Each voxel has the value that the expected array has at the same point in the world."""
    assert data.size == expected.size
    indices = np.indices(data.shape).reshape(3, -1)
    there = nibabel.affines.apply_affine(np.linalg.solve(expected_matrix, matrix), indices.T).T
    np.testing.assert_allclose(there, there.round(), atol=2e-3)
    assert there.min() > -0.5
    np.testing.assert_allclose(data[tuple(indices)], expected[tuple(there.round().astype(int))], atol=0.01)


def only(image):
    """The one channel of an image or a case, and its affine."""
    (data,) = image.channels.values()
    return data, image.grid.affine
