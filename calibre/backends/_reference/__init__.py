"""Each primitive in the array API standard: its definition, and the fallback for any library."""
