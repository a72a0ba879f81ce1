"""DICOM headers, series, pixel data, SEG and RTSTRUCT."""
