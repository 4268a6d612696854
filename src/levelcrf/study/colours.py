"""Each method's colour, the same in every plot and layer. They are Okabe and Ito's, for colour-blind readers."""

METHOD_COLOURS = {"level set": "#e69f00", "graph cut": "#56b4e9", "active regions": "#cc79a7"}
TRUTH_COLOUR = "#009e73"
