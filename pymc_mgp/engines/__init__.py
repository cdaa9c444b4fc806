"""The predictive engines: one public class per file, and the fits that they share."""
