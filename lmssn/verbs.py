"""The verbs of the command line, by name. Listing them imports none."""

SUMMARIES = {
    "demo": "Fit, export and verify a NOx sensor for a simulated diesel engine.",
    "info": "Describe a model, or list the channels of a data file.",
    "plot": "Draw the channels of data files, with gaps and suspect values.",
    "fit": "Identify a model from measurements. Ctrl-C keeps the best model so far.",
    "import": "Make a model of a network that was trained elsewhere.",
    "select": "Take another of the sizes that a model went through.",
    "simulate": "Run a model freely over the inputs of a data file.",
    "evaluate": "Score a model's free run against measured outputs.",
    "export": "Compile a model to C and ONNX.",
    "verify": "Build and run an export, and compare it with the reference bit for bit.",
    "report": "Write a report to sign off: a verdict, plots, cost and verification.",
    "search": "Find the most accurate model within a budget. Run it again to resume.",
    "excite": "Design a test signal for the next run of the bench.",
}

PYTHON_NAMES = {"import": "import_onnx"}  # where they differ
