"""Files on disks and in stores: finding, reading and writing their bytes. It knows no format."""
