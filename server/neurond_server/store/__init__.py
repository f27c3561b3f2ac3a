"""The persistent state that servers share: version files, head records and job records."""
