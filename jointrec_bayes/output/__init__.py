"""Text, ArviZ trees and files."""
