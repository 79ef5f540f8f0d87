"""Sums over the rows, by bin, class, segment and group. They add across parts and devices."""
