case $- in
*i*) [ -n "$BASH_VERSION" ] && [ -r ~/.bashrc ] && . ~/.bashrc ;;
esac
