"""Files of records: TFRecords, lines of text, and records of one length."""
