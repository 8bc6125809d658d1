"""The places where files live, behind one interface: the disk, and fsspec's file systems."""
