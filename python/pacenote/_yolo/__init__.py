"""The classes that Ultralytics calls. Importing them imports it."""
