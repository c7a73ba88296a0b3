"""Reading predictions in any form, and matching them to a split's images."""
