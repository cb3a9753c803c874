"""What each kind of node does in a graph: how it is planned, and how it joins a stage."""
