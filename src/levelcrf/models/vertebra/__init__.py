"""The superpixel CRF of Hutt, Everson and Meakin (2015)."""
