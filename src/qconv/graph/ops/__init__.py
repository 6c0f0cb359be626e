"""The operators of a lowered graph: plain records whose meaning `qconv.reference` defines."""
