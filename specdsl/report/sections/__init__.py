"""The sections of a verdict, each made of the parts that every format can print."""
