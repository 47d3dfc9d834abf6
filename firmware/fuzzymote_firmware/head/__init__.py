"""The head role: a device that receives and clusters the records of its nodes."""
