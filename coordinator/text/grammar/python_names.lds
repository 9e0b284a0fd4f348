/* The program exports these names; llguidance.c says why. */
{
    Py*;
    _Py*;
};
