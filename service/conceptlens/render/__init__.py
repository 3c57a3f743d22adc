"""What people look at: sheets of pictures, case sheets, model cards and reports."""
