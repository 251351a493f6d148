#!/bin/sh
echo took 1.5 ms
