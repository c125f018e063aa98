"""The matcher's memory, which keeps items and free keys distinct without putting text in a state.

Take an array of unique strings, after `["ab", "a`.

- The DFA state knows only that a string is open, so its mask is the one that all strings share.
- A `Scanner` has followed the JSON beside it, and knows that `"ab"` has been seen. That value is a
  *rival*, since the open string may yet turn out equal to it. A cursor with a rival is *at risk*.
- `Walker` reads on with both. After `b"` the state has the event ITEM_END, the scanner finds a
  repeat, and the threads that wanted a new value end. Here none is left.
- `rechecks.py` starts from the shared mask, and walks only the few tokens that could go that way.

A cursor that is not at risk can always be completed, as the grammar's builder has checked that no
minimum outlasts the values. One that is at risk is a dead end unless some text leads out of risk.
"""
